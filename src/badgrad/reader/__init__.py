"""What several pages call: device choice, expectations, tables, ranks and small models."""
