"""What is measured, one module for each op. A peer is imported only when its turn comes."""
