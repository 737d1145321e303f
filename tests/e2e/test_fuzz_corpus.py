"""Every fuzz target takes its seeds, and what once broke it, without a fault."""

from harness import BUILD, SOURCE, TestCase


class Corpus(TestCase):
    def test_replay(self):
        sources = sorted((SOURCE / "tests/fuzz").glob("fuzz_*.c"))
        self.assertTrue(sources)
        for source in sources:
            with self.subTest(source.stem):
                files = sorted(map(str, (source.parent / "corpus" / source.stem.removeprefix("fuzz_")).iterdir()))
                self.assertTrue(files)
                self.assertEqual(self.run_program(BUILD / "tests/fuzz" / source.stem, *files).stdout.splitlines(), files)
