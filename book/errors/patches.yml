# Patched code, and set-up that runs twice or out of order

subject: Versions and settings

signs:
  name-registered:
    says: a name that is already registered
    near: ['error:.{0,160}?(already (used by|registered)|same name and overload name)']

errors:
  patched-code:
    broad: true
    # A pattern that starts at a frame would otherwise come before these, which read the message.
    yields_to: [call-signature, argument-types, unpack-count, not-a-tensor, unexpected-none, rope-config,
      batch-field-missing, weight-name-unknown, unsupported-feature, removed-feature, sizes-disagree]
    called: a failure in code that a patch replaced
    wordings: ["TypeError: isinstance() arg 2 must be a type"]
    patterns:
      - '/(unsloth(_zoo|_compiled_cache)?/|liger_kernel/transformers/|monkey_?patch|patch(es|ing)/)
        [\w/]{0,80}\.py,line\d(?:(?!,line\d|error:).){0,300}(?:,line\d(?:(?!,line\d|error:).){0,300})?
        (assertionerror(?!\()|(key|index|value|runtime|type|syntax)error:(?!nccl|cuda))'
    causes:
      - says: A patch, such as Unsloth's or Liger's, was written for another release of the library that
          it changes. It no longer matches that code, or puts a function where a class is now expected.
        test: Run once without the patch, or with the versions that the patching package pins.
        fix: Upgrade the patching package and delete the code that it cached, or keep those versions.
      - says: The patch does not cover this model or option, such as adapters, packing or sharding, or
          was applied after the model was built.
        source: https://github.com/huggingface/transformers/pull/33502
        test: Turn the patch's parts off one at a time, and see which import or call comes first.
        fix: Apply it before the model is loaded, and leave off the part that fails.
  set-up-twice:
    broad: true
    called: something that was set up twice
    wordings:
      - "ValueError: ... is already used by a Transformers config, pick another name"
      - "AssertionError: _growth_tracker initialized before _scale"
    patterns:
      - 'error:(?<!:valueerror:)(?<!:runtimeerror:)
        (?:(?<=valueerror:)|(?<=runtimeerror:)|(?<=assertionerror:))(?:(?!error:|warn|,line\d).){0,140}?
        (already(been)?(initiali[sz]ed|registered|wrapped|applied|patched|prepared|called|set(?!t))
        |only be(called|applied|initiali[sz]ed)(to a module)?once
        |same name and overload name multiple times)'
    recovery: &steps-logged ['loss[:=]\d']
    causes:
      - says: Two packages register the same name, as when one still ships a model or an op that a newer
          release of the other has too.
        needs: [name-registered]
        test: Search the installed packages for the name in the message.
        fix: Upgrade the package that registers it last, or install the versions that it pins.
      - says: Set-up that may run only once ran again in this process, on a second `train` call, a
          reload, a new round of rollouts or a notebook cell. Or both your script and the trainer do it.
        test: Print a stack each time that the failing function is called, and try a fresh process.
        fix: Do the set-up once, outside the loop, or undo it before the next call. Resume in a new
          process.
  call-order:
    broad: true
    yields_to: [weight-sync]
    called: a step that ran before what it depends on
    wordings: ["ValueError: When using FSDP2, a model and optimizer must be passed together"]
    patterns:
      - 'error:(?<!:valueerror:)(?<!:runtimeerror:)
        (?:(?<=valueerror:)|(?<=runtimeerror:)|(?<=assertionerror:))(?:(?!error:|warn|,line\d).){0,140}?
        ((is|was|are|been)not(yet)?initiali[sz]ed|not(yet)?been(initiali[sz]ed|called|set up)
        |(must|should)be(called|initiali[sz]ed|prepared)(before|after|first)|before calling)'
    recovery: *steps-logged
    causes:
      - says: A trainer or a wrapper calls the library in an order, or on a path, that this release
          refuses. It was written for another release, or never tried with your options.
        test: Read the traceback upwards from the check. See whether the caller is another package.
        fix: Upgrade that package, or install the versions that it pins. Do not delete the check.
      - says: The set-up never ran in this process, or was undone. It ran on another rank or worker, only
          under another option, or later in the script.
        test: Find the call that the message asks for, and print on each rank when it runs.
        fix: Make that call on every rank before the first use, and start with the library's launcher.
