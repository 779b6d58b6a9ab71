"""The experiments of Sánchez, Mollineda and Sotoca, run again."""
