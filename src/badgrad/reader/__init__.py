"""Private. What the chapters' cells call: device choice, expectations, traces and tables."""
