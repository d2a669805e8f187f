"""Folders of empty media files and small tables, laid out as corpora are."""


def lay_out(root, *names, texts=None):
    for name, text in {**dict.fromkeys(names, ""), **(texts or {})}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root
