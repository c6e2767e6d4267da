"""Result tables with their statistics, plots, reports and storage."""
