"""The static site. `page/` is copied as it is, and the modules write what it reads."""
