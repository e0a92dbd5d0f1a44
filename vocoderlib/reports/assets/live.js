// A live run's page reloads itself. A run that is killed cannot redraw it, so the page goes by its own age.
if (document.querySelector("#state.running")) {
  const RELOAD_SECONDS = 15;
  const LONGEST_PAUSE_SECONDS = 300;
  const SLACK_SECONDS = 120; // for a busy machine, and for clocks that differ
  const state = document.getElementById("state");
  const notice = state.querySelector(".refresh");
  const age = (Date.now() - Date.parse(state.querySelector("time").dateTime)) / 1000;
  const pause = Number(state.dataset.nextIn) || LONGEST_PAUSE_SECONDS;
  let isInUse = false;

  if (age > 2 * pause + SLACK_SECONDS) {
    state.className = "dead";
    state.querySelector(".badge").textContent = "no sign of life";
    state.querySelector(".cause").textContent =
      `This page has not been redrawn for ${Math.round(age / 60).toLocaleString("en")} minutes. ` +
      "The run was probably killed, or this is a copy. vocoder status tells.";
    state.querySelector("progress")?.remove();
    for (const fact of document.querySelectorAll(".facts div")) {
      if (fact.textContent.startsWith("time left")) fact.remove();
    }
  }

  // Reloading would lose filters, an order or ratings.
  function holdStill(event) {
    if (event.target.closest("input, select, th, summary, .more, [data-finding]")) {
      isInUse = true;
      notice.textContent = "Reload it to see what is new.";
    }
  }

  notice.textContent = "It refreshes by itself.";
  for (const name of ["click", "input"]) document.addEventListener(name, holdStill);
  setInterval(() => {
    const isPlaying = [...document.querySelectorAll("audio")].some((audio) => !audio.paused);
    if (!isInUse && !isPlaying && !document.hidden) location.reload();
  }, 1000 * RELOAD_SECONDS);
}
