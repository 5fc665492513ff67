"""A reader for each family of picture files. `pictures.opened` picks among them."""
