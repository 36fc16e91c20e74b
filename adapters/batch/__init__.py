"""The folders and the page of `steadybeam batch`."""
