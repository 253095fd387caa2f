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
    patterns:
      - 'configkeyerror:(missing key|key.{1,80}?not in)'
      - 'configcompositionexception:could not override'
      - 'error:.{0,60}?config.{0,60}?must (contain|have|define).{1,40}?key'
      - '-packages/[\w/.-]{1,120},line\d(?:(?!,line\d|error:).){0,160}(cfg|config)\[(\w{1,40})\]
        (?:(?!,line\d|error:).){0,120}keyerror:\2'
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
    yields_to: [kernel-refuses]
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
      - &later-call
        says: The check passed at first, so the run itself changed what it tests. Set-up ran a second
          time, or evaluation, saving or a rollout takes another path.
        needs: [after-a-step]
        test: Print the tested value at each call, and find the line that changes it.
        fix: Do the set-up once, or restore the value before the next call. If only evaluation or saving
          fails, turn the option off there.
  option-value:
    broad: true
    called: an option with a value that the library does not know
    wordings:
      - "MisconfigurationException: Precision ... is invalid. Allowed precision values"
      - "ValueError: ... is not a valid ... please select one of"
    patterns:
      - 'error:(?<!:valueerror:)(?<!:runtimeerror:)
        (?:(?<=valueerror:)|(?<=runtimeerror:)|(?<=assertionerror:)|(?<=keyerror:))
        (?:(?!error:|warn|,line\d).){0,140}?((must|should)be one of|(valid|allowed|available)
        (values|options|choices)
        |(unknown|unrecognized|invalid)\w{0,20}?(optimizer|scheduler|backend|strategy|precision
        |loss_?type|model_?type)
        |(is not|not found)in the[\w:]{0,30}registry)'
      - 'error:argument--[\w/-]{1,80}:invalid(choice|\w{1,30}value)'
      - 'error:unrecognized arguments:--'
      - 'validation errors? for(?!deepspeed)\w{1,60}(config|args|arguments)'
    recovery: *steps-logged
    causes:
      - says: The option or its value belongs to another release of the library than the installed one.
        test: Compare it with the values that the message or `--help` lists, and the library's version
          with the one that the script or the config was written for.
        fix: Install that release, or use this one's name for it. Lightning 2's `bf16-mixed` is `bf16` in
          Lightning 1.
      - says: The value is misspelt or has the wrong type, or is a name that a plugin must register
          first.
        test: Print the `repr` of the value that arrives. Search the code for where that name is defined.
        fix: Correct the value, or import the module that registers it, in every worker.
  setting-required:
    broad: true
    yields_to: [call-order, set-up-twice, kernel-refuses]
    called: a check on the settings that failed
    wordings: ["AssertionError: zero stage 2 requires an optimizer"]
    # "rror" lets the other wide families, which start at "error", come first.
    patterns:
      - 'rror:(?<!:valueerror:)(?:(?<=valueerror:)|(?<=assertionerror:))
        (?:(?!error:|warn|,line\d).){0,140}?
        (when using|requires(?!_?grad)|is required(when|for|if)|only(be)?(supported|works|used)
        (with|when|for|in)
        |(must|should|needs? to)(also)?be(enabled|disabled|set|specified|provided|true|false)|please
        (set|enable|disable))'
      - 'assert(not)?\(?(self\.)?(config|args|cfg)\.(?:(?!,line\d|error:).){1,200}assertionerror(?![(:])'
    recovery: *steps-logged
    causes:
      - says: An option that is on needs another setting, or rules one out. One of the two may be a
          default, or be left over from a recipe for another model or number of GPUs.
        test: Read the condition above the `raise` or in the `assert`, and print the settings that it
          tests.
        fix: Set what it asks for, or turn off the option that needs it. Do not delete the check.
      - says: Your settings are right, but a trainer passes others on to the library. It drops or
          overrides one, reuses the training config for a frozen model, or predates this check.
        source: https://github.com/huggingface/trl/pull/825
        test: Compare the values in the last frame with those in your own config.
        fix: Upgrade the package that makes the call, or install the versions that it pins.
      - *later-call
  forward-missing:
    wordings: [is missing the required "forward" function]
    causes:
      - says: The module's `forward` is misspelt or wrongly indented, or the module is a `ModuleList` or a
          `ModuleDict`, which cannot be called.
        test: The message names the class. Look for `forward` among its own methods.
        fix: Define `forward` in the class. Loop over a `ModuleList`, or use `nn.Sequential`.
