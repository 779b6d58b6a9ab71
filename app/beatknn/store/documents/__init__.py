"""The JSON that the tables hold, as typed models. The API's replies are other models, in `services.schemas`.

What a release wrote must open in every later one. So a new field needs a default that is right for old rows, and any
other change needs a new `format` and a validator that converts the old one.
"""
