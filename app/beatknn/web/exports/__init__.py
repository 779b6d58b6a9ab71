"""What people take away: tables, charts, badges and paragraphs for a paper."""
