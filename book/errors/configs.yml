# Configs, options and requirements that do not fit the installed code

subject: Versions and settings

signs:
  options-combined:
    says: a message about one feature together with another
    near: ['(not(yet|currently)?supported|not compatible|incompatible|cannot be used)(with|when|together)']
  bare-not-implemented:
    says: a NotImplementedError with no message
    near: ['raise notimplementederror(\(\))?notimplementederror(?!:)']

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
        source: https://github.com/allenai/molmo2/issues/22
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
    broad: true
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
  removed-feature:
    broad: true
    called: something that this release has removed or renamed
    wordings:
      - Support for `..._epoch_end` has been removed in v2.0.0
      - "RuntimeError: This function was deprecated since version 1.9 and is now removed"
    patterns:
      - "error:(?:(?<=valueerror:)|(?<=runtimeerror:)|(?<=implementederror:)|(?<=assertionerror:)\
        |(?<=typeerror:)|(?<=attributeerror:)|(?<=importerror:))(?:(?!error:|warn|,line\\d).){0,140}?\
        ((was|were|been|is now|deprecated and)(removed|renamed)|no longer(supported|accepted)\
        |(is|are|been)deprecated)"
      - "exception:(?:(?!error:|warn|,line\\d).){0,140}?\
        ((was|were|been)(removed|renamed)|no longer supported)"
    recovery: &steps-logged ['loss[:=]\d']
    causes:
      - says: The script or its config was written for an older release of the library, and an unpinned
          install brought a newer one.
        source: https://github.com/acids-ircam/RAVE/issues/219
        test: The last frame shows which library refuses. Compare its version with the one in the script's
          requirements, or with the script's date.
        fix: Install the release that the script was written for. Or use the replacement that the message
          names, and check whether its arguments and defaults differ.
      - says: Another package, or code that came with a checkpoint, still uses what was removed.
        for: [patching-library, downloaded-model-code]
        test: Read the traceback upwards, to the first frame outside the library that refuses.
        fix: Upgrade the package of that frame, or install the versions that it pins.
  unsupported-feature:
    broad: true
    yields_to: [kernel-refuses, removed-feature]
    called: a feature or a combination of options that is not supported
    wordings: ["RuntimeError: `fused` and `foreach` cannot be `True` together"]
    patterns:
      - "error:(?:(?<=valueerror:)|(?<=runtimeerror:)|(?<=implementederror:)|(?<=assertionerror:))\
        (?:(?!error:|warn|,line\\d).){0,140}?\
        (not(yet|currently)?supported|(not|doesnt|dont)(yet|currently)?support(?!ed)|unsupported\
        |not(yet)?implemented(?!for|error)|(is(?<!view size is)|are)(not|in)compatible with\
        |cannot be used(with|together)|are mutually exclusive)"
      - "exception:(?:(?!error:|warn|,line\\d).){0,140}?\
        (not(yet|currently)?supported|does not support|(is|are)(not|in)compatible with)"
      - 'raise notimplementederror(\(\))?notimplementederror'
    recovery: *steps-logged
    causes:
      - says: Two options that each work alone cannot be used together, such as a kind of parallelism
          with adapters, quantization, offloading or packing. One of them may be a default.
        for: [options-combined]
        test: Read the condition above the `raise` or in the `assert`, and print the settings that it
          tests.
        fix: Turn off one of those settings. Do not delete the check, since the run may then be wrong
          without an error.
      - says: The installed release does not have this feature, model or format. It came in a later
          release, or was dropped while another package still asks for it.
        source: https://github.com/areal-project/AReaL/issues/1468
        test: Search the library's release notes and issues for the message, and compare its version with
          the one that your trainer pins.
        fix: Install the versions that the trainer pins, or a release that has the feature.
      - says: A setting has a value that the code has no branch for, such as a misspelt name or another
          model type, or a subclass lacks a method that it must define.
        for: [bare-not-implemented]
        test: Read the last frame's function. Print the value that its branches compare, or the type of
          `self`.
        fix: Use one of the values that it lists, or define the method in the subclass.
  forward-missing:
    wordings: [is missing the required "forward" function]
    causes:
      - says: The module's `forward` is misspelt or wrongly indented, or the module is a `ModuleList` or a
          `ModuleDict`, which cannot be called.
        test: The message names the class. Look for `forward` among its own methods.
        fix: Define `forward` in the class. Loop over a `ModuleList`, or use `nn.Sequential`.
