"""The run store: one SQLite file of outcomes, each under the fingerprint of what produced it.

A run uses it in three steps, which the engine drives:

1. ``keys`` gives each model a key from the data, the estimator and the settings; a backtest has
   ``backtest_keys`` in place of the data. ``fingerprint`` hashes any value for them, and
   ``code_hash`` says what a function, class or module consists of.
2. ``restore`` looks up the outcomes under that key. It takes those whose splits are the round's
   and which hold what the run asks for, and computes new metrics from their
   predictions. Those of the user's own code must first match a fresh fit, which the engine runs.
3. ``writer`` saves the run's ``description``, and the other outcomes as they arrive.
   ``code_check`` has each worker confirm that it runs the code that was fingerprinted; if it does
   not, the outcomes are saved without a key.

Beneath these, ``database`` owns the connection and keeps *documents*: values addressed by their
checksum, so that each is stored once. ``documents`` gives splits and outcomes their fields, and
``codec`` turns any document into JSON and raw arrays. Nothing is pickled.

``randomness`` remembers the seed and the splits of an unseeded call, without which no later call
could match it. ``runs`` lists, reads and drops whole runs. docs/reference/store-format.md describes
the file format.
"""
