"""`badgrad watch`: rules that hold of any sound training, tried on a run as it goes."""
