// One player stops the others, and a spectrogram shows and sets the place in its audio.
{
  const audios = [...document.querySelectorAll("audio")];

  for (const audio of audios) {
    const area = audio.closest("figure").querySelector(".area");
    const cursor = area.querySelector(".cursor");

    const follow = () => {
      cursor.hidden = audio.paused;
      cursor.style.left = `${(100 * audio.currentTime) / audio.duration}%`;
      if (!audio.paused) requestAnimationFrame(follow);
    };

    audio.addEventListener("play", () => {
      for (const other of audios) if (other !== audio) other.pause();
      follow();
    });

    area.addEventListener("click", async (event) => {
      const box = area.getBoundingClientRect();
      await audio.play(); // its length may not be known before
      audio.currentTime = (audio.duration * (event.clientX - box.left)) / box.width;
    });
  }

  for (const button of document.querySelectorAll("[data-plays]")) {
    const audio = document.getElementById(button.dataset.plays).querySelector("audio");
    button.addEventListener("click", () => (audio.paused ? audio.play() : audio.pause()));
    for (const name of ["play", "pause"]) {
      audio.addEventListener(name, () => button.classList.toggle("playing", !audio.paused));
    }
  }
}
