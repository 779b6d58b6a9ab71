"""Runs on the connection that `beatknn.store.database` opens, inside its transaction."""

from alembic import context

from beatknn.store.tables import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
