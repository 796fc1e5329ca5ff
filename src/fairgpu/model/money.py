"""Money, as the CLI, notices and the report write it. Pages write it in the reader's language."""

from decimal import Decimal


def format_money(amount: Decimal | float, currency: str = "") -> str:
    return f"{amount:z,.2f} {currency}".rstrip()
