"""What the page's scripts are told, in a report file and in the tab."""
