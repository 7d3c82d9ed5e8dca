"""Maps corpus sections to IPTC's 17 top-level Media Topics. Ambiguous sections are omitted."""

ARTS, CRIME, ECONOMY, EDUCATION, ENVIRONMENT, HEALTH = (
    f"medtop:{number:02}000000" for number in (1, 2, 4, 5, 6, 7)
)
LABOUR, LIFESTYLE, POLITICS, RELIGION, SCIENCE, SPORT = (
    f"medtop:{number:02}000000" for number in (9, 10, 11, 12, 13, 15)
)

TOPICS = {
    "agnews-small": {"Business": ECONOMY, "Sci-Tech": SCIENCE, "Sports": SPORT},
    "huffpost": {
        "business": ECONOMY,
        "crime": CRIME,
        "culture & arts": ARTS,
        "education": EDUCATION,
        "entertainment": ARTS,
        "environment": ENVIRONMENT,
        "food & drink": LIFESTYLE,
        "home & living": LIFESTYLE,
        "media": ARTS,
        "money": ECONOMY,
        "politics": POLITICS,
        "religion": RELIGION,
        "science": SCIENCE,
        "sports": SPORT,
        "tech": SCIENCE,
        "travel": LIFESTYLE,
        "wellness": HEALTH,
    },
    "atribuna": {
        "At2": ARTS,
        "Ciência e Tecnologia": SCIENCE,
        "Concursos": LABOUR,
        "Economia": ECONOMY,
        "Esportes": SPORT,
        "Informática": SCIENCE,
        "Policia": CRIME,
        "Política": POLITICS,
        "Tv Tudo": ARTS,
    },
}
