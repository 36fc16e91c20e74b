"""The tables that `machine fit` reads, and the files and page that it writes."""
