"""Functions that convert CSV text to the formats that readers must accept."""

TABLE_VARIANTS = {
    "unchanged": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs and CRLF": lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
    "spaces": lambda text: text.replace(",", " "),
    "title and BOM": lambda text: "\ufeffMy cells, 2024\n\n" + text,
    "Unicode minus": lambda text: text.replace(",-", ",−"),
    "padding and empty rows": lambda text: text.replace(",", " , ").replace(
        "\n", "\n,,\n"
    ),
    "index column": lambda text: "".join(
        f"{index or ''},{line}" for index, line in enumerate(text.splitlines(True))
    ),
    "uppercase header": lambda text: text.replace("label", "LABEL").replace(
        "file_name", "File_Name"
    ),
    "backslashes": lambda text: text.replace("/", "\\"),
}
