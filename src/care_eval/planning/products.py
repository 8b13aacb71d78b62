"""All declared tables and figures, and those that a study builds."""

from collections.abc import Sequence
from pathlib import Path

from care_eval.errors import unknown_name
from care_eval.study.declarations import declared
from care_eval.study.declarations.product import BY_DOCUMENT, Product
from care_eval.study.layout import Layout
from care_eval.study.requirements import Design

# These come in the paper's order. Others follow as they are declared.
_FIRST_TABLES = (
    "cells", BY_DOCUMENT, "main", "conclusions", "nfe_audit", "compute_matched", "deterministic", "stochasticity",
    "contrasts", "anova", "remask_fraction", "twin_control", "seeds", "acceptance", "leaderboard", "reversals",
    "humaneval", "gsm8k", "hellaswag",
)  # fmt: skip
_TABLES = (product for product in declared(Product) if product.kind == "table")
PRODUCTS = (
    *sorted(_TABLES, key=lambda table: (*_FIRST_TABLES, table.name).index(table.name)),
    *(product for product in declared(Product) if product.kind == "figure"),
)


def find_product(kind: str, name: str) -> Product:
    same = [product for product in declared(Product) if (product.kind, product.name) == (kind, name)]
    if not same:
        raise unknown_name(kind, name, [product.name for product in PRODUCTS if product.kind == kind])
    if len(same) > 1:
        raise ValueError(f"The {kind} {name} is declared twice.")
    return same[0]


def with_sources(product: Product) -> list[Product]:
    """The product, and then all tables that it is made from."""
    return [product, *(each for table in product.tables for each in with_sources(find_product("table", table)))]


def chosen_products(names: Sequence[str] | None) -> list[Product]:
    """Gives the products of those names, with the tables that they are made from."""
    known = [product.name for product in PRODUCTS]
    for name in (name for name in names or () if name not in known):
        raise unknown_name("table or figure", name, known, "Choose from `care-eval list`.")
    named = (product for product in PRODUCTS if product.name in {"cells", *(names or known)})
    wanted = [each for product in named for each in with_sources(product)]
    if any(product.tests_by_document for product in wanted):
        wanted.append(find_product("table", BY_DOCUMENT))
    return [product for product in PRODUCTS if product in wanted]


def obstacle(product: Product, design: Design) -> str | None:
    """Why it, or a table that it is made from, cannot be built."""
    return next(filter(None, (each.obstacle(design) for each in with_sources(product))), None)


def tables_of_tests(built: Sequence[str]) -> list[str]:
    """Picks the tables that set each strategy against the baseline."""
    shown = {name: find_product("table", name).shown.listed.split() for name in built}
    return [name for name, columns in shown.items() if {"strategy", "gap", "p_holm"} <= {*columns}]


def caption(kind: str, name: str) -> str:
    return find_product(kind, name).caption


def figure_files(layout: Layout, study: str, name: str) -> list[Path]:
    """The PDF, and the file with its numbers if it has one."""
    figure, files = find_product("figure", name), [layout.figure(study, name)]
    files += [layout.figure_data(study, figure.data_file)] if figure.data_file else []
    return files + ([layout.rule_graph(study)] if "rule_graph" in figure.inputs else [])
