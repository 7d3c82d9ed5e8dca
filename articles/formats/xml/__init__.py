"""XML formats. lxml parses streams and repaired XML; wire items are read as turbohtml trees."""
