"""A seeded generator of inputs that change from night to night, and that knows what each version must hold."""
