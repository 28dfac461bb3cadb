"""What a tested run gets wrong, from all rows of its predictions/examples.csv."""
