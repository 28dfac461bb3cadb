"""`hardware=parameter_server`: synchronous training on workers, with variables on servers."""
