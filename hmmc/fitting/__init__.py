"""From a model and data to draws or an optimum, above both back ends."""
