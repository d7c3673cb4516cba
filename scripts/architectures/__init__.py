"""Makes the table of transformers' architectures, by building each class under many configs and watching."""
