"""The pages. A route parses, calls services and fills a template; no page touches a table."""
