const MAX_CANDIDATE_SIDE_PIXELS = 220;
const REQUEST_TIMEOUT_MILLISECONDS = 120000;
const MIN_RESPONSE_MILLISECONDS = 250;  // an earlier click was meant for the previous round, and is ignored

let currentStep = null;  // null while no answer is expected
let presentationTime;  // performance.now() when the current round was displayed
let earlierMilliseconds;  // from the round's first presentation to this one, if the page was reloaded

const $ = selector => document.querySelector(selector);
const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

function setStatus(text) {
  $("#status").textContent = text;
}

function setRoundVisible(isVisible) {
  $("main").hidden = !isVisible;
  $("#progress").hidden = !isVisible;
}

// POSTs `body` to the round endpoint, or GETs it without one, and returns the JSON response.
// Network and server errors are retried with exponential backoff; the server ignores a duplicate answer.
async function requestWithRetry(body) {
  const options = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  for (let delayMilliseconds = 300; ; delayMilliseconds = Math.min(2 * delayMilliseconds, 5000)) {
    try {
      const signal = AbortSignal.timeout?.(REQUEST_TIMEOUT_MILLISECONDS);
      const response = await fetch(`round${location.search}`, {...options, signal});
      if (response.status < 500) return await response.json();
    } catch {}
    setStatus("Waiting for the server. Your earlier answers are saved. Please keep this page open.");
    await sleep(delayMilliseconds);
  }
}

// Sets the grid that makes the candidates as large as possible while all are visible.
function resizeCandidates() {
  const container = $("#candidates");
  const candidateCount = container.children.length;
  const columnCounts = Array.from({length: candidateCount}, (_, index) => candidateCount - index);
  const sideLengths = columnCounts.map(columnCount => Math.min(
    container.parentNode.clientWidth / columnCount - 1,
    container.clientHeight / Math.ceil(candidateCount / columnCount),
    MAX_CANDIDATE_SIDE_PIXELS,
  ));
  const sideLength = Math.max(...sideLengths);
  const rowCount = Math.ceil(candidateCount / columnCounts[sideLengths.indexOf(sideLength)]);
  container.style.setProperty("--side", `${Math.floor(sideLength)}px`);
  container.style.setProperty("--columns", Math.ceil(candidateCount / rowCount));  // balances the rows
}

// Returns the button for the candidate at `index`, once its picture is decoded.
async function createCandidateButton({text, picture}, index) {
  const button = document.createElement("button");
  if (picture) {
    button.append(Object.assign(new Image(), {src: picture, alt: `candidate ${index + 1}`}));
    await button.firstChild.decode();
  } else {
    button.append(Object.assign(document.createElement("span"), {textContent: text}));
  }
  button.onclick = () => {
    if (performance.now() - presentationTime > MIN_RESPONSE_MILLISECONDS) submitAnswer(index);
  };
  button.disabled = Boolean($("form"));  // only a speaker's page has a form
  return button;
}

// Locks the controls and marks `sentAnswer`, a candidate's index or a message. With null, it unlocks them.
function setSentAnswer(sentAnswer) {
  const isLocked = sentAnswer !== null;
  if ($("form")) {
    $("input").readOnly = isLocked;  // disabling it would close a phone's keyboard
    $("form button").disabled = isLocked;
    $("form button").textContent = isLocked ? "Sent" : "Send";
    return;
  }
  [...$("#candidates").children].forEach((button, index) => {
    button.disabled = isLocked;
    button.classList.toggle("sent", index === sentAnswer);
    button.setAttribute("aria-pressed", index === sentAnswer);
  });
}

function formatOutcome(feedback) {
  if (feedback.answered_elsewhere) return "";
  if (!("success" in feedback)) return "Saved.";
  return feedback.success ? "✓ Right." : "✗ Wrong.";
}

// Requests and displays the current round, or the final screen.
async function loadRound() {
  const state = await requestWithRetry();
  if (state.error || state.done) {
    setRoundVisible(false);
    if (state.completion) Object.assign($("#completion"), {href: state.completion, hidden: false});
    setStatus(state.error ?? state.done);
    return;
  }
  const buttons = await Promise.all(state.candidates.map(createCandidateButton));
  buttons[state.target]?.classList.add("target");
  $("#candidates").replaceChildren(...buttons);
  $("#progress").textContent = state.title;
  setRoundVisible(true);
  setStatus("");
  setSentAnswer(null);
  if ($("form")) {
    $("form").reset();
    $("input").focus();
  } else {
    $("#message").textContent = state.message || "(The speaker said nothing.)";
  }
  resizeCandidates();
  currentStep = state.step;
  earlierMilliseconds = state.earlier_milliseconds;
  presentationTime = performance.now();  // the response time excludes the decoding of pictures
}

// Displays the server's `feedback`, and resolves when the participant has had time to read it.
async function showFeedback(feedback) {
  const buttons = $("#candidates").children;
  const notes = [];
  buttons[feedback.target]?.classList.add("target");
  if ("target" in feedback && !feedback.success) {
    buttons[feedback.choice].classList.add("missed");
    notes.push("The framed one was meant, and the dashed one was picked.");
  }
  if (feedback.answered_elsewhere) {
    $(".sent")?.classList.remove("sent");
    notes.push("You had answered this round in another window, and that answer counts.");
  }
  if (feedback.unreadable_answer) notes.push("Your partner gave no usable answer, so this round is not in your score.");
  if (feedback.unknown?.length) notes.push(`The listener does not know “${feedback.unknown.join(", ")}”.`);
  setStatus([formatOutcome(feedback), ...notes].join(" ").trim());
  await sleep(notes.length ? 2500 : 700);
}

// Announces the end of the practice, and resolves when the participant clicks the button.
async function waitForStudyStart() {
  setRoundVisible(false);
  setStatus("The practice is over.");
  $("#begin").hidden = false;
  await new Promise(resolve => $("#begin").onclick = resolve);
  $("#begin").hidden = true;
}

// Sends `answer`, a candidate's index or a message, and then loads the next round.
async function submitAnswer(answer) {
  if (currentStep === null) return;
  const body = {step: currentStep, answer, milliseconds: earlierMilliseconds + performance.now() - presentationTime};
  currentStep = null;
  setSentAnswer(answer);
  setStatus("");
  const feedback = await requestWithRetry(body);
  if (feedback.error) {
    currentStep = body.step;
    setSentAnswer(null);
    setStatus(feedback.error);
    return;
  }
  await showFeedback(feedback);
  if (feedback.ends_practice) await waitForStudyStart();
  loadRound();
}

$("form")?.addEventListener("submit", event => {
  event.preventDefault();
  submitAnswer($("input").value);
});
// A page that is restored from the back/forward cache may show an outdated round.
addEventListener("pageshow", event => event.persisted && location.reload());
new ResizeObserver(resizeCandidates).observe($("#candidates"));
loadRound();
