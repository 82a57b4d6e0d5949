"""Stores the LALR tables of dsl/grammar.lark. Run it after a change to the grammar or to Lark."""

from gradloom.dsl.parse_tables import TABLES, tables_text

if __name__ == "__main__":
    TABLES.write_text(tables_text(), encoding="utf-8")
