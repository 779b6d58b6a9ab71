"""Where the table is among the rows of a text file or a sheet: titles, header, data and footer."""
