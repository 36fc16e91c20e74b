"""From a CT and its contours to the patient that is calculated on: the body, its regions and its materials."""
