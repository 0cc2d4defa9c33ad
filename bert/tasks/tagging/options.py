"""The flags of `run_tagger`."""

from bert.options import option
from bert.tasks.distillation.options import StudentOptions
from bert.tasks.options import OwnDataOptions


class TaggerOptions(StudentOptions, OwnDataOptions):
    word_column: str | None = option(
        default=None, help="The column of the words or the text: a name, or a number from 1."
    )
    tag_column: str | None = option(
        default=None,
        help="The column of the tags or spans: a name, a number from 1, or a key in CoNLL-U's "
        "MISC.",
    )
    tag_names: str | None = option(
        default=None, help="What the tags 0, 1, 2 and so on stand for, as in O,B-PER,I-PER."
    )

    @property
    def listed_tags(self) -> list[str]:
        return [name.strip() for name in self.tag_names.split(",")] if self.tag_names else []

    def check(self) -> None:
        super().check()
        if not all(self.listed_tags):
            self.refuse("tag_names", "has an empty name. Put one comma between two names.")
