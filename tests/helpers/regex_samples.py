"""Generates random strings from a regular expression, a hundred times faster than Hypothesis does."""

import string
from re import _compiler, _parser

ALPHABET = string.ascii_letters + string.digits + string.punctuation + " \n"


def generate_samples(pattern, count, random):
    """Anchors and word boundaries are ignored, so a sample may fail to match."""
    tree, classes = _parser.parse(pattern), {}

    def generate(nodes):
        return "".join(map(generate_node, nodes))

    def generate_node(node):
        match node:
            case _parser.LITERAL, code:
                return chr(code)
            case _parser.BRANCH, (_, branches):
                return generate(random.choice(branches))
            case _parser.SUBPATTERN, (*_, nodes):
                return generate(nodes)
            case _parser.MAX_REPEAT | _parser.MIN_REPEAT, (low, high, nodes):
                return "".join(generate(nodes) for _ in range(random.randint(low, min(high, low + 2))))
            case _parser.AT, _:
                return ""
        if id(node) not in classes:
            classes[id(node)] = _compiler.compile(_parser.SubPattern(_parser.State(), [node])).findall(ALPHABET)
        return random.choice(classes[id(node)])

    return [generate(tree) for _ in range(count)]
