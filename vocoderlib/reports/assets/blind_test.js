// Blind mode: each clip's takes lose their names and their order, and can be rated.
if (document.getElementById("blind-mode")) {
  const blindMode = document.getElementById("blind-mode");
  const saveButton = document.getElementById("save-ratings");
  const clips = [...document.querySelectorAll(".clip")].map((element) => {
    const takes = [...element.querySelectorAll(".take")];
    return { element, takes, shuffled: shuffled(takes) };
  });

  function shuffled(items) {
    const keyed = items.map((item) => ({ item, key: Math.random() }));
    return keyed.sort((first, second) => first.key - second.key).map(({ item }) => item);
  }

  function show() {
    document.body.classList.toggle("blind", blindMode.checked);
    for (const clip of clips) {
      const takes = blindMode.checked ? clip.shuffled : clip.takes;
      takes.forEach((take, place) => {
        take.querySelector(".place").textContent = `Take ${place + 1}`;
        take.parentNode.append(take);
      });
    }
  }

  function csvCell(text) {
    // A leading quote keeps a spreadsheet from running a name as a formula.
    const safe = /^[=+\-@\s]/.test(text) ? `'${text}` : text;
    return `"${safe.replaceAll('"', '""')}"`;
  }

  function saveRatings() {
    const lines = ["corpus,clip,model,rating"];
    for (const { element, takes } of clips) {
      for (const take of takes) {
        const rating = take.querySelector("select").value;
        const names = [element.dataset.corpus, element.dataset.clip, take.dataset.model];
        if (rating) lines.push([...names.map(csvCell), rating].join(","));
      }
    }
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([lines.join("\r\n") + "\r\n"], { type: "text/csv" }));
    link.download = "ratings.csv";
    link.click();
  }

  blindMode.addEventListener("change", show);
  saveButton.addEventListener("click", saveRatings);
  show();
}
