"""`badgrad bench`: each fix timed beside its peers, and the records that this leaves."""
