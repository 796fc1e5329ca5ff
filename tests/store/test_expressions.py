from contextlib import closing

from sqlalchemy import Text, literal, select

from fairgpu.model import names
from fairgpu.store.database import Store
from fairgpu.store.expressions import in_branch


def test_the_database_draws_a_branch_as_python_does(database):
    with closing(Store(database)) as store, store.read() as transaction:
        for account in ("l_b", "l_b/a", "L_b/a", "lab/a", "l_bs", "x/l_b", None):
            for branch, members in {"l_b": ("l_b", "l_b/a"), "": (account,)}.items():
                query = select(in_branch(literal(account, Text), branch))
                found = bool(transaction.connection.scalar(query))
                assert found == names.in_branch(account, branch) == (account in members)
