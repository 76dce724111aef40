prompt: |
  Fields: medicine, biology, chemistry, physics, earth_science, mathematics, computer_science, engineering, psychology,
  economics, social_science, humanities

  Query: What limits the yield of the Haber process?
  Field: chemistry

  Query: thanks, bye
  Field: other

  Query: Do rent controls shrink the supply of housing?
  Field: economics

  Which field of research studies the subject of the next query?
  Query: {{ query }}
outputs:
  field:
    enum: [medicine, biology, chemistry, physics, earth_science, mathematics, computer_science, engineering, psychology,
      economics, social_science, humanities, other]
