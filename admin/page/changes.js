// Asking the operator to confirm a change, and showing its result.

let toastTimer;

// toast shows a message. A success message disappears by itself; any other stays until it is dismissed.
function toast(tone, text) {
  clearTimeout(toastTimer);
  $("#toast").className = tone;
  $("#toast").hidden = false;
  setText($("#toast span"), text);
  if (tone === "good") toastTimer = setTimeout(() => ($("#toast").hidden = true), 6000);
}

// Only a change that is pending has the tone "warn". Its notice says what became of it, so the toast must not go on saying otherwise.
function endToastOfPending() {
  if ($("#toast").className === "warn") $("#toast").hidden = true;
}

// ask opens the confirmation dialog with an empty form, and calls confirmed with the form's fields if the operator agrees.
// subject, if given, adds a required input: { label, attributes, fields }, where fields turns its text into request fields.
// local is set for a change that is for one instance, and so does not need Redis.
function ask({ question, consequence, verb, subject, expires = false, local = false }, confirmed) {
  const dialog = $("#confirm");
  $("form", dialog).reset();
  setText($("#question"), question);
  setText($("#consequence"), consequence);
  setText($("#yes"), verb);
  $("#expiry").hidden = !expires;
  $("#unreached").hidden = local;
  $("#subject").hidden = !subject;
  setText($("#subject span"), subject?.label ?? "");
  Object.assign($("#what"), { required: Boolean(subject) }, subject?.attributes);
  // Use submit, since the dialog's close event may fire after the next question has emptied the form.
  $("form", dialog).onsubmit = () => {
    const seconds = $("#for").value * $("#unit").value;
    confirmed({ ...subject?.fields($("#what").value), reason: $("#why").value, for: seconds ? `${seconds.toFixed(3)}s` : undefined });
  };
  dialog.showModal();
  if (subject) $("#what").focus();
}

// change sends a request, shows its result, and returns whether it succeeded.
async function change(method, path, body) {
  try {
    const reply = await api(method, path, body);
    adoptNotices(reply.unconfirmed ?? []);
    toast(reply.pending ? "warn" : "good", reply.message);
    return true;
  } catch (error) {
    const unsure = !error.status || error.status === 502 || error.status === 504;
    toast("bad", `${unsure ? "It may or may not have been done" : "Not done"}. ${plainError(error.message)}`);
    return false;
  } finally {
    refreshJournalSoon();
    poll();
  }
}

function wireChanges() {
  $("#toast button").onclick = () => ($("#toast").hidden = true);
  $("#no").onclick = () => $("#confirm").close();
}

