"""Settings as command-line flags."""

import argparse

from kmeansd.runtime import logs
from kmeansd.runtime.settings import PREFIX, Settings


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", help=Settings.model_fields[name].description)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "settings, from the environment:\n" + "\n".join(
        f"  {PREFIX + name.upper():30}{field.description}" for name, field in Settings.model_fields.items()
    )


def load_settings(arguments: argparse.Namespace) -> Settings:
    settings = Settings.load(
        **{name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    )
    logs.configure(settings.log_level)
    return settings
