"""HTTP: the API and the pages. It wakes workers through the broker and never imports them."""
