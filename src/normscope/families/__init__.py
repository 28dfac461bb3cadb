"""The model families. No machinery imports them: their options in conf/ name their classes."""
