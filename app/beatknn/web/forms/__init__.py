"""What every form of the site shares.

A route parses the form, calls a service, and returns `done(path, "What happened.")`. It catches nothing. If it raises
one of our errors, the page that held the form is drawn again: the form keeps its values, and the error stands beside
its field, in words for people. templates/forms.html has the controls.
"""
