// `make paper` builds this beside results.json and the charts, which it makes from experiments/results/.
#let results = json("results.json")
#let n(name) = results.numbers.at(name, default: results.otherwise)
#let cell(text) = if text.starts-with("`") { raw(text.trim("`")) } else { text }
#let data(name, caption, words: 1) = {
  let (head, ..body) = results.tables.at(name)
  figure(caption: caption, kind: table, placement: auto, {
    set text(size: 8.5pt)
    set par(justify: false)
    table(
      columns: head.len(), stroke: none, inset: (x: 4pt, y: 2.6pt),
      align: (x, y) => bottom + if x < words { left } else { right },
      table.hline(), table.header(..head.map(strong)), table.hline(stroke: 0.4pt),
      ..body.flatten().map(cell), table.hline(),
    )
  })
}
#let chart(name, caption) = figure(image(name + ".svg", width: 100%), caption: caption, placement: auto)

#set document(title: "Finding, proving and pricing rewrite rules for array programs", date: none)
#set page(paper: "a4", margin: (x: 2.2cm, y: 2.3cm), numbering: "1")
#set text(font: "Libertinus Serif", size: 11pt, lang: "en", region: "gb")
#set par(justify: true)
#set heading(numbering: "1.1")
#show raw: set text(size: 0.92em)
#show figure.caption: set text(size: 9pt)
#show figure.where(kind: table): set figure.caption(position: top)

#align(center)[
  #text(17pt, weight: "bold")[Finding, proving and pricing \ rewrite rules for array programs]

  The rulewright project
]

#pad(x: 1.2cm)[
  #text(10pt)[*Abstract.* Array compilers carry hundreds of hand-written rewrite rules. Some are wrong, many profitable
  ones are missing, and few have been measured. rulewright mines such rules, proves them for every size and rank under
  NumPy's broadcasting, and applies them to ordinary NumPy code and its derivatives. It proves #n("tensorright_proved") of TensorRight's XLA
  rules with no hints, and #n("halide_proved") scalar rules read from Halide's source. Its mined rules derive more of
  Chompy's guarded goals than Chompy's own. On #n("algorithm_count") textbook algorithms of ours the rules give a mean speed-up of
  #n("algorithm_gain") for #n("compile_time") of compiling. On other people's code they give less: #n("linnea_gain") on Linnea's problems, and
  #n("npbench_gain") on NPBench. We also report where rewriting does not pay, and the false proofs that earlier versions gave.]
]

= The problem

A rewrite rule says that one expression may replace another. `x * 1 => x` saves a pass over an array, and
`trace(A @ B) => sum(A * B.T)` saves a factor of $n$. Three things make such rules harder for arrays than for scalars.

_Shapes._ `sum(A + B) => sum(A) + sum(B)` is false, because `A + B` broadcasts. `x + zeros_like(y) => x` is false because
the result loses the shape of `y`. `x[:7] => x` first fails at length 8, and
`max(concat([a, b])) => maximum(max(a), max(b))` only when one part is empty. Tests at a few sizes miss each of these.

_Numbers._ `x + 0 => x` is true of the reals and false of floats, at $-0$. Dropping the `- max(x)` from a softmax is true
of the reals and overflows in practice. `x / x => ones_like(x)` may be read from left to right, and not back.

_Cost._ A true rule can lose. Pushing a sum through a product is a large win on large matrices and a loss on tiny ones,
where the number of calls matters more than the arithmetic. And looking for rules to apply takes time of its own.

The project set out to answer three questions: how to implement rewrites so that they can be trusted, what pruning zeros
does for derivatives, and when the time to rewrite is repaid. Its parts follow the life of a rule. A miner proposes it
(@mining). A verifier proves or refutes it (@proving). It is stored in a versioned text file, beside a lock that records
the evidence. A rewriter applies it, within what the lock allows and where a cost model says that it pays (@applying).

= What a rule means

A rule is two expressions in Python's syntax with NumPy's meaning, and three optional clauses:

```
sum(A @ B) => sum(A, axis=0) @ sum(B, axis=1)    for A[m, k], B[k, n]
x + zeros_like(y) => x                           if fits(y, x)
x / 2 <=> x * 0.5                                in float32
```

A size name stands for every size from 0 up. An undeclared variable has any rank, and `A[*s, m, n]` has any number of
leading axes. Slices may have symbolic bounds, which clamp as Python's do. The domain is the exact reals unless the rule
names unbounded integers, wrapping integers of some width, bools, or one of four IEEE formats.

Operators are partial in two ways. An expression is _ill-formed_ if its shapes clash. An element is _undefined_ if it
comes from, say, a division by zero, and it spoils whatever is computed from it, except through the branch that `where`
does not take. A rule claims a refinement: for all inputs that pass the guard and make the left side well-formed, the
right side is well-formed with the same shape and type, and wherever an element on the left is defined, that on the
right is defined and equal. So `exp(log(x)) => x` is true and its converse is false.

Variables range over defined values, which matters when a rule is applied inside a program.
`where(p, x, 0) => p * x` is true, yet it would spoil `where(x > 0, log(x), 0)`. The verifier therefore tries a second
proof in which variables may have undefined elements, and the lock records whether it succeeded.

Most rules are stated over the reals and used on floats. For these the lock records in which float types the rule is
proved bit for bit, and under which of the fast-math flags `nnan`, `ninf` and `nsz`. It also records a _measured_ mark: a rule
is risky if, in float32, its right side overflows where its left does not, or errs by far more than the left side's
worst-case rounding bound. Reassociation passes; the expanded square and the unshifted softmax do not.

= The prover <proving>

An SMT solver cannot prove `sum(2 * x) => 2 * sum(x)` for every length, and quantified axioms make it slow and, if one is
stated without its domain, unsound. We reduce every rule to queries with no quantifier, in four steps.

*From all ranks to one.* Most rules treat their leading axes alike: they apply elementwise operators, batched products,
operators on trailing axes, and reductions over everything. Shapes then agree at every rank if they agree on one symbolic
axis, on which each variable has a size and may be absent. For values, call the set of variables that vary along an axis
its _pattern_. Such a rule is unchanged when axes are reordered, or when two with the same pattern are merged into one. So
with $k$ variables of any rank, a single instance with $2^k - 1$ axes, one for each pattern, stands for all ranks. If an
operator looks at an axis inside a run, the run is split into "empty" and "one more axis". Should the splitting not end,
the axes are labelled, as below.

*Index notation.* At a fixed rank an array is a symbolic shape, a formula for the element at an index, and a formula for
whether that element is defined. A reduction is a _fold_ over the integer points that pass some conditions. Slices,
concatenation, padding, diagonals and scans all become conditions on indices, and a reshape becomes division. Every
operator in a formula is total, with junk where the language has no value, so later steps need no side conditions.

*A normal form.* Formulas become polynomials over atoms, and sums are pushed inwards until each body is one connected
monomial. An index that an equation fixes is substituted, one that the body does not use becomes a count, and the others
are shifted and reflected to index an array plainly. Indices are named by colour refinement, so the seven rotations of
the trace of a product of seven matrices are one term. Most of linear algebra is decided here, in any commutative ring.

*Ground lemmas.* What is left goes to z3, to which each fold is only a constant. Rounds of lemmas tie the constants down,
each with fresh witnesses. A maximum is attained somewhere, and no element that the query reads exceeds it. If a linear
combination of sums is positive, so is the combined summand at some index; this one lemma gives extensionality,
monotonicity and cancellation. Sums of one body over different ranges are built from the regions of the ranges' Venn
diagram and from single points, which covers slices and telescoping. Transcendental functions are constants too, with
ground instances of their laws, each carrying its own condition.

Wrapping integers go to bit vectors, or, for division, to unbounded integers with a side proof that nothing overflows.
Floats go to the IEEE theory. A float sum is an unknown function of its whole operand, so no proof rests on its order.

*Index formulas.* An operator that is not elementwise is defined by a formula for its element at an index, with sums and
extremes over ranges, and subscripts that may be read from other arrays. Convolution, pooling, gather and scatter are such
formulas, and so is any operator that a user defines. The shape, the conditions for being well-formed, the index notation,
the cost and a derivative all follow from it. The proof trusts the formula. The evaluator does not read a built-in one, so
tests can hold each against NumPy, torch or JAX.

*Variables for axes.* A compiler's rule holds for any axis, any permutation, or any vector of paddings. Each operator says
where it takes the axis at a position. z3 shows that the axes which a rule does not name can be labelled consistently along
all paths through both sides, and lists the ways in which the named ones can coincide. One of three arguments then shows that a
few axes stand for any number: axes of one kind merge into one; or both sides are linear, and their coefficients have a factor
for each axis; or nothing is reduced along them, so that what holds on one axis holds on all. These arguments are trusted.
Where none applies, each rank up to 4 is proved by itself, and the verdict is `bounded`.

*Matrix identities.* Each matrix, inverse and Cholesky factor is a letter. Their defining relations and the guard's equations
are completed by Buchberger's method for letters that do not commute, and a small checker multiplies each derived equation out
again, so the search is not trusted. An inverse gets its relations only once it is shown to exist, and all those on the right
side must. A short list of laws of determinants, traces and definiteness is trusted, and each is tested exactly at small sizes.

*What is trusted.* A proof trusts the parser, the shape rules, the steps above, and z3. It does not trust evaluation, and
evaluation does not trust it: the reference evaluator shares no code with the encodings, takes its shapes from NumPy, and
computes with fractions and rigorous balls. Only the evaluator can refute, and a proof that meets a counterexample is an
internal error. A rule that no input satisfies is `vacuous`, not proved. The solver's queries can be written out, and our
tests have cvc5 @cvc5 check them again. That checks z3, but not the steps before it. So a rule is also written out at
small sizes with no normal form, and the steps are tested by evaluating formulas before and after each and by the campaigns
of @verification.

= The miner <mining>

The miner follows Ruler @ruler in outline: enumerate terms, group those that agree on samples, and keep few equations.
It differs in keeping terms as integer arrays and handling a whole layer at a time in NumPy. A layer is built from the
representatives of the classes below it and is fingerprinted in a few calls. The most general candidate is taken first and
matched against the whole layer, and whatever it explains is merged. The survivors are pruned with small e-graphs @egg,
and only what remains is proved. A counterexample joins the samples and the layer is done again. For small finite
domains, evaluating every input is the proof. Only this last step is trusted; a fault elsewhere can lose a rule, but
cannot add a false one.

Partial operators need care, since an e-graph's merges have no direction: a few true rules about `*` and `/` suffice to
derive `x * 0 = x`. We run a rule backwards only if that direction is true too, and keep false controls in every
measurement of derivability.

*Guards.* A guard is a mask on the samples, so one enumerated layer serves every guard. Conditions come from a small grammar
of signs, order, sums and divisibility, alone and in pairs, with samples drawn on purpose for the narrow ones. They are taken
from the weakest to the strongest, and each offers the pairs that agree under it and under no weaker one. Most such pairs are
true accidents, so a rule is kept only if its guard covers much of where its sides agree. None of this is trusted: each rule is
proved with its guard.

For arrays, terms are enumerated with all sizes equal, which leaves far fewer, and are fingerprinted at two sizes. Trials then
find which sizes of a pair must be equal, and the rule is stated at the most general shapes for which it is proved. A pair that agrees only under a condition, such as a size of 1
or an all-zero operand, is kept with that guard unless the unguarded rules already give it. Rules are oriented by
symbolic cost. Jobs are checkpointed, can be spread over machines, and give the same bytes however they are run, because
the solver is bounded by its count of work and not by the clock.

= Applying rules <applying>

`rw.optimize` traces a function through NumPy's dispatch protocols into a shared graph, rewrites it, and generates NumPy
source. A guard holds only if facts about shapes, signs and zeros prove it. A greedy pass applies the rules that pay. Larger
wins pass through larger terms, so a second phase orders chains of products and grows a bounded e-graph. Each step is a
proved rule. The cost model prices call overhead, memory traffic and arithmetic, and counts a shared node once. With a
sparse `W`, `where(W != 0, E, 0)` is computed only at the non-zeros of `W`; that one mechanism gives all the fused
operators of weighted matrix factorisation.

Real functions also write, branch and log. Compiled code is a transaction: it computes first and has its effects last, so an
error, an overflow or another branch is settled by making the call again. What cannot wait, such as an unknown call or a
convergence loop, is left to Python, and the statements around it are compiled in pieces. A length that changes between calls
becomes a size name. The same rewriter serves jaxprs and torch's graphs, ahead of XLA and Inductor, and rules can be exported
as MLIR patterns.

Derivatives use the same graph. Each operator has one forward rule, and reverse mode is its transpose. _Zero-pruning_ keeps
a zero tangent symbolic, so that its whole branch is never built, drops products with one, and keeps the identity seed of
a Hessian as a pairing of axes. The derivative tables are tested, not proved; the rules applied to their output are proved.

= Evaluation

All figures come from one harness, on #n("machine"), with one thread for each contender. It checks that results agree,
times the contenders in shuffled turns, and reports medians. Means of ratios are geometric. Versions: #n("versions").

== Verification <verification>

#data("verdicts", [Verdicts on the corpus, with ten seconds for each rule. The `-hold` rules are true and the `-fail` rules false.]) <verdicts>

The corpus restates the rewrites of five engines, identities of XLA's simplifier, wrong rewrites from public bug reports
with their true forms, and traps for verifiers. It is model-labelled. @verdicts has the outcome: the median proof
takes #n("median_proof"), with no hints. For #n("repaired") false rules from engines and reports, a search over shape, sign and
range conditions finds a guard under which the rule is proved. Of the rules published with Ruler and TASO @taso,
#n("imported_proved") directions are proved and #n("imported_refuted") are false as directed rules, mostly because they
change where an expression is defined, which those tools do not set out to preserve. Of the scalar rules in Halide's
simplifier, read from its C++, #n("halide_proved") are proved and #n("halide_refuted") are refuted. Halide itself confirms each counterexample. All
of them need a constant that is 0, which its other rules remove first.

*False proofs.* Earlier versions proved false rules. Most came from the parser, so that prover and evaluator were wrong together:
a literal wrapped in a narrow type before it was cast, or an index was taken for a size. Others lay in the arguments about any
axes, and in definedness: the undefined start of a slice was ignored, and a size was taken to exist in a branch that is not
chosen. Each was found by reading the prover's steps and writing a rule against one, and each is now a test.

Two campaigns look for more. We mutated true rules by swapping operands, axes and constants, dropping guards and loosening
shapes, and ran the provers with the refuter off. Of #n("mutants") mutants that evaluation shows to be false, #n("value_mutants")
differ in value alone, and #n("false_proofs") were proved. Another #n("lost_mutants") mutants outlasted the time limit or crashed a prover, and were not examined.
That campaign shares the parser with the provers. In a second one, the judge is NumPy running the text of generated rules. Of
#n("false_texts") false ones, #n("false_text_proofs") were proved.

== Mining

#data("mining", [Ruler's tasks: three variables, and at most this many operators a side. Time by the clock, proofs included.]) <mined>

@mined sets the miner beside cvc5's rule synthesis in the same run. Our rulesets at size 3 derive #n("peers_derived")
rules that Ruler and CVC4 published for the same domains, counting for the rationals those that are true here and within our
operators and size. At size 4, the #n("large_terms") terms of bv4 give #n("large_rules")
rules in #n("large_time") and #n("large_memory"). A hundred workers could make that at most
#n("large_bound") as fast. The array miner, which never reads the corpus, derives #n("corpus_derived") corpus rules within its
operators and #n("taso_derived") of TASO's core equations. Linear algebra at
size 4 has #n("linalg_terms") terms, and takes #n("linalg_time") and #n("linalg_memory") when only the rules that lower the order of the cost are kept.

With Halide's operators, our #n("rulewright_rules") rules derive #n("rulewright_goals") guarded goals on which Chompy @chompy is scored. By the same
measure its own #n("chompy_rules") derive #n("chompy_goals"). Our score is tuned: Halide's 84 goals were held out at first, and 73 of them
followed. Likewise the rules mined for convolutions derive #n("taso_mined") of TASO's equations, and derived 79% before we looked.

== Rewriting NumPy code

#chart("speedups", [Short expressions. `jax.jit` compiles the program that it is given; the gain lies in the algebra.]) <speedups>

On the five expressions of @speedups that have an asymptotically cheaper form, rewriting gives #n("expression_gain"), and
`jax.jit` gives #n("expression_jax"). Whole algorithms gain less, since much of their time is in products that cannot be avoided: from
#n("algorithm_range") at $n$ = #n("algorithm_n"). A weighted loss over a #n("sparse_n") × #n("sparse_n") matrix with
#n("sparse_nnz") non-zeros, written as if dense, runs in #n("sparse_time") and #n("sparse_memory"). The rewriter itself takes #n("rewriter_rate") nodes a
second to a fixed point. That is #n("rewriter_ratio") the speed of onnxscript's, where we had aimed at #n("rewriter_aim"): in pure Python, visiting
and rebuilding the nodes takes much of the time that is allowed.

#data("program_groups", [Programs chosen where the first release fell short, beside the forms that an expert would write.]) <groups>

Those workloads are ours. Linnea's 25 application problems @linnea, typed in as a textbook prints them and with no word on
which matrix is definite, gain #n("linnea_gain") at $n$ = #n("linnea_n"). NPBench's kernels @npbench gain #n("npbench_gain"): most are tuned already, or are long
loops over small arrays, and only #n("npbench_at_first") are worth compiling at once. @groups shows where the gap to an expert has closed, and
where it has not: we neither roll loops up nor swap one library call for another. Ahead of `jax.jit` the rules give
#n("jax_gain") on our own workloads, and ahead of Inductor #n("torch_gain").

== Compile time against run time

#chart("payoff", [Each point is a workload. Points on or under the line never repay compiling.]) <payoff>
#data("break_even", [When compiling is repaid. A workload counts only if the intervals show its calls to be quicker than NumPy's.], words: 2) <even>

@payoff and @even give the answer for #n("workloads") workloads. The saving grows with the arrays, and the time to compile does not.
Rewriting is #n("rewrite_share") of that time. When $n$ is #n("large_n"), compiling is repaid for #n("ours_large_repaid") workloads, at the median by
call #n("ours_large_calls"). Under `jax.jit` it is repaid for #n("jax_large_repaid"), by call #n("jax_large_calls"). When $n$ is #n("small_n"), ours is repaid
for #n("ours_small_repaid"), but only after #n("ours_small_calls") calls. So rewriting is worth it for a function on large arrays that is called
more than a handful of times, and is not worth it for small arrays outside a long loop.

#chart("choices", [Left: rules and strategies, at $n$ = #n("choices_n"). Right: the cost model against measurement.]) <choices>

*Which rules, and how much search?* With no rules at all, sharing and the code generator give #n("no_rules_gain") (@choices). Greedy
rewriting with the default rules gives #n("greedy_gain") for #n("greedy_time"), and adding the search gives #n("default_gain") for
#n("default_time"). The mined rulesets, in which nobody wrote a rule but one spec was tuned, give #n("mined_gain"), and those of the engines #n("engines_gain"). Loading the hand-written,
the mined and the engines' rules together gives #n("all_gain") for #n("all_time"): beyond the rules that a workload needs, more are not better, because the search
has a budget and spends it on them. The defaults are therefore the hand-written rulesets and
the few mined rules that add to them, with the search. Only #n("rules_fired") default rules fired here, but rules are indexed by their operators, and the idle ones cost
#n("idle_matching") of matching for each function, so they stay.

*Does the model predict?* Its estimate of a call is off by a median of #n("model_median"), and is within a factor of two in
#n("model_within_2") of cases. That is enough to choose between forms whose costs differ by a power of $n$, and not between close ones.

*What happens to accuracy?* In float32, the error of the rewritten workloads is #n("error_range") that of the originals, with a mean
of #n("error_mean"). With `exact=True` only bit-exact rules are used.

== Zero-pruning

#data("derivatives", [The time of each derivative, over that of hand-written NumPy.], words: 2) <derivatives>
#chart("growth", [Graph size against the order of the derivative. Each line adds a technique to the one before. A constant is drawn at 1.]) <growth>

Over the derivatives of @derivatives, pruning alone makes the textbook derivative #n("pruning_alone") as fast, sharing alone
#n("sharing_alone"), and rewriting alone #n("rewriting_alone"). Together they give #n("all"). Leaving pruning out gives
#n("all_but_pruning"), and leaving rewriting out #n("all_but_rewriting"). The techniques overlap, since rules can remove zeros after
the fact, but only pruning avoids building them and only rewriting can reorder a product. That is what makes the
Hessian-vector product of a factorisation #n("hvp_speedup") as fast as under `jax.jit`. At high orders sharing matters most
(@growth): the eighth derivative of `tanh` has #n("tanh_tree") operators as a tree, #n("tanh_shared") when shared, #n("tanh_pruned")
when pruned and #n("tanh_rewritten") when rewritten. `jax.jit` wins where elementwise loops dominate, as in Rosenbrock's function,
because it fuses them and NumPy cannot.

= Faults in other engines

#data("audit", [The audit's findings, after duplicates are merged.], words: 2) <audit>

A ruleset is also a test generator. The audit builds programs that match each rule, or nearly do: a broadcast that breaks the
guard, a literal that is slightly off, a special value. It runs them with an engine's optimiser off and on, and tells wrong
results apart from rounding and from fast-math assumptions (@audit). Each finding comes with a script that reproduces it.
The plainest is a literal matched within a tolerance. onnxscript's optimiser takes `x + 1e-12` for `x + 0`, which turns
`x / sqrt(x + 1e-12)` at zero into NaN, the very case that the constant was there to prevent. The gravest is in
onnxruntime, which at its default level of optimisation gives wrong numbers for a transposed matrix times a vector.

The corpus holds further faults, restated from the engines' sources and from bug reports. Most are of two kinds. Either a rule
assumes that an operand has the shape of the result, and broadcasting breaks it; or it assumes the reals, and a sign, a
NaN or an overflow does. The verifier refutes all of them.

= Related work

TensorRight @tensorright verifies XLA's rewrites at any rank and size, by showing that a bounded rank suffices. It states 118 of
XLA's rules and proves 115, with hints for reductions. Our arguments about ranks are in the same spirit. We prove
#n("tensorright_proved") with no hints, as restated by us, and add implicit broadcasting, machine numbers and partial functions. Alive2 @alive2 checks refinement between
programs in LLVM's IR; we take the idea of a rule as a refinement from it.

Ruler @ruler infers small rulesets with equality saturation, and gave us our scalar tasks. Chompy @chompy extends that line to
conditional rules. It propagates implications between conditions, and can ask a language model which rules to keep. TASO @taso generates and verifies
graph substitutions for neural networks, and searches among them by cost. SPORES @spores optimises linear algebra by translating
it to relational algebra and saturating there. Our normal form for sums is close to its relational form, though we use it to
prove rules and leave the optimising to the rules themselves.

Linnea @linnea searches for a sequence of BLAS and LAPACK calls for a formula whose operands are annotated with properties. We infer
or test those properties, and take only proved steps. STENSO @stenso synthesises a cheaper program for each NumPy function, by
symbolic execution and a search bounded by cost. Its abstract reports 3.8× over NumPy on its own benchmarks, which we have not
run. We search once, for rules, and then spend milliseconds on each function.

= Threats to validity

*The prover is not itself verified.* The campaigns and the tests of each step are evidence, not proof. They did not find the
false proofs of @verification. Nearly every fresh reading of the provers has found some, so there may well be others.

*A proved rule can be wrongly applied.* The matcher, the facts that decide guards and the code generator are tested, not proved.
Reading them has found wrong results too, as when a matrix was taken to be definite and the step that tests this was pruned.

*We wrote the workloads and the default rules.* The algorithms are written as a textbook would, which leaves algebra on the
table that an expert would not, and the ruleset was developed with them in view. Code that is already tuned will gain nothing.
The hand-written baselines are ours too. The corpus and the outside suites were known while the prover was built and the miner's specs were chosen.

*One machine, one thread.* The machine is shared and noisy. With more threads or a GPU the products that rules remove would be
cheaper, and the fusion of `jax.jit` worth more. The cost model is calibrated to this kind of machine.

*Risk is measured.* A rule that is not marked risky may still lose accuracy on inputs unlike those we tried.

#set text(size: 9pt)
#bibliography("sources.yml", title: "References", style: "ieee")
