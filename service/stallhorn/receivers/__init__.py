"""One file per service: a message goes in, a receipt or a typed failure comes out."""
