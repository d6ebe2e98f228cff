"""The rules, in modules by subject. Each `check` function yields the findings for a wheel."""
