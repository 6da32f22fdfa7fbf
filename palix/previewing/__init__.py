"""What `preview` works out: a check of each task's rows, and a page of its examples."""
