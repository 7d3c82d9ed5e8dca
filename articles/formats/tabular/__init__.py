"""Map the columns of a table, or the keys of flat JSON records, to article fields."""
