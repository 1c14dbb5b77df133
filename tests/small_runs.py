"""A recipe that trains in a moment, and edits of a run's files."""

from densegcrf.recipes import Recipe

RECIPE = Recipe(backbone="tiny", crop=33, dimension=3, batch=1, iterations=(2, 2))


def edit(run, files, old, new, count=-1):
    for path in (run.folder / name for name in files):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, count))
