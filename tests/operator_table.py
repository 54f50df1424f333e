"""The manual's table of operators, from the library's own rows. Run this file to bring the manual up to date."""

import subprocess

import binding

MANUAL = binding.ROOT / "docs/operators.md"
HEADING = "## The operators\n"
ANY_NUMBER = 2**31 - 1


def rows():
    """Domain, name, least and most inputs, most outputs, and attributes. Stoker's own operators are left out."""
    printed = subprocess.check_output([binding.BUILD / "programs/operator_table"], text=True)
    found = (line.split("\t") for line in printed.splitlines())
    return sorted((row for row in found if row[0] != "stoker"), key=lambda row: (row[0], row[1].lower()))


def span(least, most):
    return f"{least} or more" if most >= ANY_NUMBER - 1 else f"{least} to {most}" if least < most else str(most)


def manual():
    """The page, with its last section made anew."""
    lines = [
        "This section is generated. An operator of the domain `any` is found by its name alone.\n",
        "| Operator | Domain | Inputs | Outputs | Attributes |",
        "|---|---|---|---|---|",
    ]
    for domain, name, least, most, outputs, declared in rows():
        names = " ".join(f"`{name}`" for name in sorted(entry.partition(":")[0] for entry in declared.split()))
        lines.append(f"| `{name}` | {domain} | {span(int(least), int(most))} | {span(1, int(outputs))} | {names} |")
    return "\n".join([MANUAL.read_text().partition(HEADING)[0] + HEADING, *lines, ""])


if __name__ == "__main__":
    MANUAL.write_text(manual())
