# Configs, options and requirements that do not fit the installed code

subject: Versions and settings

errors:
  rope-config:
    called: RoPE settings in a form that the model code does not know
    wordings:
      - "`rope_scaling` must be a dictionary with"
      - "ValueError: Unknown RoPE scaling type"
    patterns:
      - 'rope_(scaling|init_functions|parameters)\[[\w.]{1,40}\][\w\[\]=:()]{0,40}keyerror:'
      - 'keyerror:rope_(type|theta|scaling|parameters)'
    causes:
      - says: The config's RoPE settings and the model code come from different releases of transformers.
          `type` became `rope_type`, and release 5 fills in `rope_parameters` even with no scaling.
        source: https://github.com/ROCm/aiter/pull/4742
        test: Print the config's `rope_scaling`, and compare its keys with those that the failing line
          reads.
        fix: Install the `transformers_version` that `config.json` names. In copied model code, read
          `rope_type`, and treat "default" as no scaling. Do not delete the scaling from the config.
  unknown-architecture:
    called: a model type that transformers does not know
    wordings:
      - but Transformers does not recognize this architecture
      - Unrecognized configuration class ... for this kind of AutoModel
    patterns: ['config_mapping\[config_dict\[model_type\]\].{0,400}?keyerror:']
    causes:
      - says: The model is newer than the installed transformers.
        test: Compare `transformers_version` in the model's `config.json` with the installed version.
        fix: Upgrade transformers. A model that ships its own code needs `trust_remote_code=True`, if you
          trust that code.
      - says: The `AutoModel` class does not fit the model, such as a causal one for a multimodal model.
        test: Read `architectures` in the model's `config.json`.
        fix: Load that class, or its own auto class, such as `AutoModelForImageTextToText`.
  unknown-option:
    wordings:
      - Some specified arguments are not used by the HfArgumentParser
      - Some keys are not used by the HfArgumentParser
    causes:
      - says: The option was renamed or removed in the installed release, or came in a later one.
        test: Run the script with `--help`, and look for the options that the message lists.
        fix: Use the present name, such as `--eval_strategy` for `--evaluation_strategy`, or install the
          release that the command was written for.
      - says: The command is misspelt, or has a space after a backslash that should end a line.
        test: See whether the message lists a blank, or a value without its option.
        fix: Correct the command.
  config-key-missing:
    called: a key that the config lacks
    wordings: ["ConfigAttributeError: Key ... is not in struct", "ConfigAttributeError: Missing key"]
    patterns: ['configkeyerror:(missing key|key.{1,80}?not in)']
    causes:
      - says: The config file was written for another version of the code, which has since added, moved
          or renamed the key.
        source: https://github.com/cmu-l3/l1/issues/21
        test: Look for the message's `full_key` in the default config of the installed version.
        fix: Start from that default config and copy your changes into it, or install the commit that the
          config was written for.
      - says: The key is misspelt or at the wrong level, or another config file was loaded.
        test: Print the config that the run really has, with `OmegaConf.to_yaml(config)`.
        fix: Correct the key or the file. To add a new key on Hydra's command line, write `+key=value`.
  version-required:
    called: a package that is older or newer than a library requires
    wordings:
      - "ImportError: ... is required for a normal functioning of this module, but found"
      - "ImportError: Using the `Trainer` with `PyTorch` requires"
    patterns:
      - 'importerror:using bitsandbytes[48]-bit quantization requires'
      - 'importerror:found an incompatible version of'
    causes:
      - says: A package is missing or outside the range that the library needs, or a notebook still has
          the old one loaded.
        test: In the failing process, print `sys.executable` and the named package's `__version__`.
        fix: Install the version that the message names into that interpreter, and restart it.
