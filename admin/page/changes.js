// What surrounds any change: asking first, and saying how it went.

let toastTimer;

// Only good news goes away by itself.
function toast(tone, text) {
  clearTimeout(toastTimer);
  $("#toast").className = tone;
  $("#toast").hidden = false;
  setText($("#toast span"), text);
  if (tone === "good") toastTimer = setTimeout(() => ($("#toast").hidden = true), 6000);
}

// ask passes the request's fields to confirmed, unless the operator declines. Each question starts with an empty form.
// A subject is one more input, which is required: { label, attributes, fields(text) }.
function ask({ question, consequence, verb, subject, expires = false }, confirmed) {
  const dialog = $("#confirm");
  $("form", dialog).reset();
  setText($("#question"), question);
  setText($("#consequence"), consequence);
  setText($("#yes"), verb);
  $("#expiry").hidden = !expires;
  $("#subject").hidden = !subject;
  setText($("#subject span"), subject?.label ?? "");
  Object.assign($("#what"), { required: Boolean(subject) }, subject?.attributes);
  // The dialog's close event would not do: it may come after the next question has emptied the form.
  $("form", dialog).onsubmit = () => {
    const seconds = $("#for").value * $("#unit").value;
    confirmed({ ...subject?.fields($("#what").value), reason: $("#why").value, for: seconds ? `${seconds.toFixed(3)}s` : undefined });
  };
  dialog.showModal();
  if (subject) $("#what").focus();
}

// change reports whether the change was made.
async function change(method, path, body) {
  try {
    const reply = await api(method, path, body);
    toast(reply.pending ? "warn" : "good", reply.message);
    return true;
  } catch (error) {
    const unsure = !error.status || error.status === 502 || error.status === 504;
    toast("bad", `${unsure ? "It may or may not have been done" : "Not done"}. ${plainError(error.message)}`);
    return false;
  } finally {
    poll();
  }
}

function wireChanges() {
  $("#toast button").onclick = () => ($("#toast").hidden = true);
  $("#no").onclick = () => $("#confirm").close();
}

